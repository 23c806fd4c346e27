check_script = custom_target(
  'check-script',
  input: 'trials.sh',
  output: 'script.c',
  command: [find_program('../remote/embed'), '@INPUT@'],
  capture: true,
)
cli_sources = files(
  'check.c',
  'commands.c',
  'options.c',
  'probe.c',
  'rehearsal.c',
  'report.c',
  'run.c',
  'run_command.c',
  'run_view.c',
  'targets.c',
  'trials.c',
)
cli_dependencies = [daemon]
cli = declare_dependency(
  link_with: static_library(
    'cli',
    cli_sources,
    check_script,
    include_directories: top,
    dependencies: cli_dependencies,
  ),
  include_directories: top,
  dependencies: cli_dependencies,
)
