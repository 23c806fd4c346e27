exec_sources = files(
  'delivery.c',
  'job.c',
  'options.c',
  'place.c',
  'reply.c',
  'signals.c',
  'streams.c',
  'task.c',
  'turn.c',
)
exec = declare_dependency(
  link_with: static_library('exec', exec_sources, dependencies: [islo, control]),
  dependencies: [islo, control],
)
