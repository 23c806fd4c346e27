pull_sources = files(
  'bytes/download.c',
  'bytes/download_reply.c',
  'bytes/fetch.c',
  'bytes/holders.c',
  'bytes/prefill.c',
  'databases.c',
  'executor.c',
  'lease_term.c',
  'listings/follower.c',
  'listings/lease.c',
  'listings/renames.c',
  'listings/reuse.c',
  'listings/scan.c',
  'listings/scanner.c',
  'outage.c',
  'query.c',
  'records.c',
  'session.c',
  'walk.c',
)
pull_dependencies = [git, cache, carrier]
pull = declare_dependency(
  link_with: static_library(
    'pull',
    pull_sources,
    helper_image,
    include_directories: top,
    dependencies: pull_dependencies,
  ),
  include_directories: top,
  dependencies: pull_dependencies,
)
