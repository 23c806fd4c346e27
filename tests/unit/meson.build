scene = declare_dependency(
  link_with: static_library('scene', 'scene.c', dependencies: cache),
  dependencies: sync,
)
unit_tests = {
  'archive': scene,
  'bytes': scene,
  'command': islo,
  'fold': scene,
  'journal': scene,
  'merge': scene,
  'options': mount,
  'output': islo,
  'plan': scene,
  'survey': scene,
  'symlinks': mount,
  'tree': scene,
}

foreach name, library : unit_tests
  test(
    name,
    executable('test-' + name, 'test_@0@.c'.format(name), dependencies: library),
    env: {'G_TEST_SRCDIR': meson.current_source_dir(), 'G_SLICE': 'always-malloc'},
    protocol: 'tap',
    suite: 'unit',
    timeout: 120,
  )
endforeach
