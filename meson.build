project(
  'islofs',
  'c',
  version: '0.3.0',
  meson_version: '>=0.61',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'],
)

add_project_arguments(
  '-D_GNU_SOURCE',
  '-D_FILE_OFFSET_BITS=64',
  '-DFUSE_USE_VERSION=35',
  '-DG_LOG_DOMAIN="islofs"',
  '-DISLOFS_VERSION="@0@"'.format(meson.project_version()),
  '-Wformat=2',
  '-Wmissing-prototypes',
  '-Wshadow',
  '-Wstrict-prototypes',
  '-Wundef',
  '-Wvla',
  '-Wwrite-strings',
  # Callbacks take what their library passes, and designated initializers zero the rest.
  '-Wno-unused-parameter',
  '-Wno-missing-field-initializers',
  language: 'c',
)

top = include_directories('.')
gio = dependency('gio-unix-2.0', version: '>=2.72', include_type: 'system')
cjson = dependency('libcjson', include_type: 'system')
fuse = dependency('fuse3', version: '>=3.10', include_type: 'system')
deflate = dependency('libdeflate', include_type: 'system')
sqlite = dependency('sqlite3', include_type: 'system')

subdir('cache')
subdir('fs/base')
subdir('fs/remote')
subdir('fs/helper')
subdir('fs/carrier')
subdir('fs/control')
subdir('fs/git')
subdir('fs/pull')
subdir('fs/push')
subdir('fs/locks')
subdir('fs/mount')
subdir('fs/events')
subdir('fs/daemon')
subdir('fs/cli')
subdir('fs/exec')

executable('islofs', 'fs/cli/main.c', dependencies: cli, install: true)
executable('islofs-exec', 'fs/exec/main.c', dependencies: exec, install: true)

subdir('contrib')
subdir('tests/unit')
subdir('tests/sim')
subdir('tests/fuzz')
