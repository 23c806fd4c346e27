check_script = custom_target(
  'check-script',
  input: 'trials.sh',
  output: 'script.c',
  command: [find_program('../remote/embed'), '@INPUT@'],
  capture: true,
)
check = declare_dependency(
  link_with: static_library(
    'check',
    files('check.c', 'probe.c', 'trials.c'),
    check_script,
    dependencies: islo,
  ),
  dependencies: islo,
)
