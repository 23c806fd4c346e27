events_sources = files(
  'events.c',
  'pretence.c',
  'raiser.c',
  'replay.c',
  'watches.c',
)
events = declare_dependency(
  link_with: static_library('events', events_sources, include_directories: top, dependencies: mount),
  include_directories: top,
  dependencies: mount,
)
