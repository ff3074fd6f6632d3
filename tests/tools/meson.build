foreach name : ['bench', 'layers', 'manual', 'plot', 'setup', 'sweep', 'tally', 'trainer']
  test(
    name,
    pytest,
    args: pytest_arguments + files('test_' + name + '.py'),
    env: pytest_environment,
    suite: 'tools',
  )
endforeach
