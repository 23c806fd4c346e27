scene = declare_dependency(
  link_with: static_library('scene', 'scene.c', dependencies: cache),
  dependencies: push,
)
# Its clock takes the place of the real one.
rig = declare_dependency(sources: ['fake_clock.c', 'rig.c'], dependencies: scene)
unit_tests = {
  'archive': scene,
  'batch': rig,
  'bytes': scene,
  'command': carrier,
  'decide': scene,
  'fold': scene,
  'journal': scene,
  'lease': rig,
  'merge': scene,
  'options': cli,
  'output': carrier,
  'plan': scene,
  'pull': rig,
  'push': rig,
  'scan': scene,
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
