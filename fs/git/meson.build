git_sources = files(
  'index.c',
  'layout.c',
)
git = declare_dependency(
  link_with: static_library('git', git_sources, include_directories: top, dependencies: cache),
  include_directories: top,
  dependencies: cache,
)
# These are built with the layers that use them. See tests/layers.
git_hook_source = files('hook.c')
git_mount_sources = files('locks.c', 'translation.c')
