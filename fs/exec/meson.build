exec_sources = files(
  'delivery.c',
  'identity.c',
  'io/deferred_output.c',
  'io/streams.c',
  'io/terminal.c',
  'job.c',
  'options.c',
  'path_map.c',
  'permit.c',
  'poller.c',
  'reply.c',
  'retry.c',
  'signals.c',
  'task.c',
  'variables.c',
)
exec_dependencies = [carrier, control]
exec = declare_dependency(
  link_with: static_library(
    'exec',
    exec_sources,
    git_hook_source,
    include_directories: top,
    dependencies: exec_dependencies,
  ),
  include_directories: top,
  dependencies: exec_dependencies,
)
