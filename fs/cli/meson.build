check_script = custom_target(
  'check-script',
  input: 'check/trials.sh',
  output: 'script.c',
  command: [find_program('../remote/embed'), '@INPUT@'],
  capture: true,
)
cli_sources = files(
  'check/check.c',
  'check/mount_trials.c',
  'check/probe.c',
  'check/trials.c',
  'commands.c',
  'options.c',
  'report.c',
  'run/run.c',
  'run/run_command.c',
  'run/run_view.c',
  'targets.c',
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
