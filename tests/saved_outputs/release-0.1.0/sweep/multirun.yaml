hydra:
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: /data/sweep
    subdir: .
  launcher:
    _target_: hydra._internal.core_plugins.basic_launcher.BasicLauncher
  sweeper:
    _target_: hydra._internal.core_plugins.basic_sweeper.BasicSweeper
    max_batch_size: null
    params: null
  help:
    app_name: ${hydra.job.name}
    header: '${hydra.help.app_name} is powered by Hydra.

      '
    footer: 'Powered by Hydra (https://hydra.cc)

      Use --hydra-help to view Hydra specific help

      '
    template: '${hydra.help.header}

      == Configuration groups ==

      Compose your configuration from those groups (group=option)


      $APP_CONFIG_GROUPS


      == Config ==

      Override anything in the config (foo.bar=value)


      $CONFIG


      ${hydra.help.footer}

      '
  hydra_help:
    template: 'Hydra (${hydra.runtime.version})

      See https://hydra.cc for more info.


      == Flags ==

      $FLAGS_HELP


      == Configuration groups ==

      Compose your configuration from those groups (For example, append hydra/job_logging=disabled
      to command line)


      $HYDRA_CONFIG_GROUPS


      Use ''--cfg hydra'' to Show the Hydra config.

      '
    hydra_help: ???
  hydra_logging:
    version: 1
    root: null
    disable_existing_loggers: false
  job_logging:
    version: 1
    root: null
    disable_existing_loggers: false
  env: {}
  mode: null
  searchpath: []
  callbacks: {}
  output_subdir: null
  overrides:
    hydra:
    - hydra.sweep.dir='/data/sweep'
    task:
    - filter=kf
    - seed=0
    - dataset.train_size=20
    - dataset.validation_size=5
    - dataset.test_size=5
    - output_dir=sweep
    - report=kregbayes.pipeline.reports.toy.write
  job:
    name: kregbayes
    chdir: null
    override_dirname: dataset.test_size=5,dataset.train_size=20,dataset.validation_size=5,filter=kf,output_dir=sweep,report=kregbayes.pipeline.reports.toy.write,seed=0
    id: ???
    num: ???
    config_name: config
    env_set: {}
    env_copy: []
    config:
      override_dirname:
        kv_sep: '='
        item_sep: ','
        exclude_keys: []
  runtime:
    version: 1.3.8
    version_base: '1.3'
    cwd: /data
    config_sources:
    - path: hydra.conf
      schema: pkg
      provider: hydra
    - path: /opt/kregbayes/conf
      schema: file
      provider: main
    - path: ''
      schema: structured
      provider: schema
    output_dir: ???
    choices:
      sweep: null
      experiment: null
      filter: kf
      dataset: toy
      hydra/env: default
      hydra/callbacks: null
      hydra/job_logging: none
      hydra/hydra_logging: none
      hydra/hydra_help: default
      hydra/help: default
      hydra/sweeper: basic
      hydra/launcher: basic
      hydra/output: default
  verbose: false
stage: all
model: null
seed: 0
output_dir: sweep
overwrite: false
smooth: false
forecast: 0
validation_share: 0.2
objective: validation_nmse
tune: null
threads: 1
save:
  model: true
  estimates: true
  figures: null
tracking:
  uri: null
  experiment: kregbayes
resume: false
report: kregbayes.pipeline.reports.toy.write
dataset:
  _target_: kregbayes.datasets.toy.Toy
  train_size: 20
  validation_size: 5
  test_size: 5
  start_known_to: equations
filter:
  _target_: kregbayes.KalmanFilter
