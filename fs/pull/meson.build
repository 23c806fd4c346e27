pull_sources = files(
  'databases.c',
  'download.c',
  'download_reply.c',
  'fetch.c',
  'follower.c',
  'holders.c',
  'moves.c',
  'outage.c',
  'outward.c',
  'pull.c',
  'query.c',
  'records.c',
  'reuse.c',
  'scan.c',
  'scanner.c',
)
pull_dependencies = [git, cache, carrier]
pull = declare_dependency(
  link_with: static_library(
    'pull',
    pull_sources,
    include_directories: top,
    dependencies: pull_dependencies,
  ),
  include_directories: top,
  dependencies: pull_dependencies,
)
