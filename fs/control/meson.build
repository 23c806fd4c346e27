control_sources = files(
  'client.c',
  'environment.c',
  'mounts.c',
  'progress.c',
  'remote_shell.c',
)
control_dependencies = [gio, cjson]
control = declare_dependency(
  link_with: static_library(
    'control',
    control_sources,
    include_directories: top,
    dependencies: control_dependencies,
  ),
  include_directories: top,
  dependencies: control_dependencies,
)
