pull_sources = files(
  'databases.c',
  'download.c',
  'download_reply.c',
  'executor.c',
  'fetch.c',
  'follower.c',
  'holders.c',
  'lease.c',
  'moves.c',
  'outage.c',
  'outward.c',
  'prefill.c',
  'pull.c',
  'query.c',
  'records.c',
  'reuse.c',
  'scan.c',
  'scanner.c',
  'term.c',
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
