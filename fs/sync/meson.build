sync_sources = files(
  'archive.c',
  'barrier.c',
  'batch.c',
  'births.c',
  'conflicts.c',
  'download.c',
  'download_reply.c',
  'fetch.c',
  'ledger.c',
  'locks.c',
  'manifest.c',
  'nearby.c',
  'order.c',
  'outage.c',
  'plan.c',
  'push.c',
  'query.c',
  'records.c',
  'scan.c',
  'survey.c',
  'sync.c',
)
sync_dependencies = [cache, islo]
sync = declare_dependency(
  link_with: static_library(
    'sync',
    sync_sources,
    include_directories: top,
    dependencies: sync_dependencies,
  ),
  include_directories: top,
  dependencies: sync_dependencies,
)
