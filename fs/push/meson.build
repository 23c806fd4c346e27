push_sources = files(
  'barrier.c',
  'batch.c',
  'compile.c',
  'conflicts.c',
  'decide.c',
  'evidence.c',
  'forecast.c',
  'ledger.c',
  'order.c',
  'payload/archive.c',
  'payload/delta.c',
  'payload/original.c',
  'plan.c',
  'push.c',
)
push_dependencies = [pull]
push = declare_dependency(
  link_with: static_library(
    'push',
    push_sources,
    include_directories: top,
    dependencies: push_dependencies,
  ),
  include_directories: top,
  dependencies: push_dependencies,
)
