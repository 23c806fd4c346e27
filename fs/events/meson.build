events_sources = files(
  'event_replayer.c',
  'event_responder.c',
  'events.c',
  'replay.c',
  'watches.c',
)
events = declare_dependency(
  link_with: static_library('events', events_sources, include_directories: top, dependencies: mount),
  include_directories: top,
  dependencies: mount,
)
