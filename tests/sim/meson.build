# Each test links its own helper_image, which takes the place of the built one. This one is the
# helper as it ships, with the pauses of pause.c.
paused_helper = custom_target(
  'paused-helper',
  input: [helper_sources, 'pause.c'],
  output: 'paused-helper',
  depend_files: [helper_headers, 'pause.h'],
  command: [helper_command, '-Wl,--wrap=write'],
)
# This one is built as the rest is, so that the sanitizers and the linters see its code too.
checked_helper = executable(
  'checked-helper',
  helper_sources,
  'pause.c',
  include_directories: top,
  link_args: '-Wl,--wrap=write',
)
images = {}
foreach name, program : {'paused': paused_helper, 'checked': checked_helper}
  images += {
    name: custom_target(
      name + '-image',
      input: program,
      output: name + '_image.c',
      command: [helper_embedder, '@INPUT@'],
      capture: true,
    ),
  }
endforeach

world = declare_dependency(
  sources: ['../unit/fake_clock.c', 'kernel.c', 'sandbox.c', 'world.c'],
  dependencies: mount,
)
sim = executable(
  'test-sim',
  ['contest.c', 'game.c', 'sequence.c', 'tally.c', 'test_sim.c', images['paused']],
  dependencies: world,
)
executors = executable('test-executors', 'test_executors.c', images['checked'], dependencies: world)

scenarios = executable(
  'test-scenarios',
  ['listing.c', 'local_shell.c', 'steps.c', 'test_scenarios.c', images['paused']],
  c_args: '-DSCENARIOS="@0@"'.format(meson.current_source_dir() / 'scenarios'),
  dependencies: world,
)

sim_tests = {
  'sim': [sim, '/sim'],
  'executor-helper': [executors, '/helper'],
  'executor-shell': [executors, '/shell'],
  'scenarios-helper': [scenarios, '/helper'],
  'scenarios-shell': [scenarios, '/shell'],
}
if get_option('b_sanitize') == 'none'
  sim_tests += {'planted': [sim, '/planted']}
endif
foreach name, run : sim_tests
  test(
    name,
    run[0],
    args: ['-p', run[1]],
    env: {'G_SLICE': 'always-malloc'},
    protocol: 'tap',
    suite: name == 'planted' ? name : 'sim',
    timeout: 600,
  )
endforeach
