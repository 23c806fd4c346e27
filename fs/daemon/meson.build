daemon_sources = files(
  'advice.c',
  'conversation.c',
  'daemon.c',
  'events.c',
  'hosting.c',
  'log.c',
  'mountpoint.c',
  'pretence.c',
  'raiser.c',
  'replay.c',
  'server.c',
  'status.c',
  'waiters.c',
  'watches.c',
)
daemon_dependencies = [mount]
daemon = declare_dependency(
  link_with: static_library(
    'daemon',
    daemon_sources,
    include_directories: top,
    dependencies: daemon_dependencies,
  ),
  include_directories: top,
  dependencies: daemon_dependencies,
)
