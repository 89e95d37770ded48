behaviors:
  Pendulum:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 4096
      learning_rate: 0.003
      beta: 0.001
      num_epoch: 4
    network_settings:
      normalize: true
      hidden_units: 64
    reward_signals:
      extrinsic:
        gamma: 0.95
        strength: 0.1
    time_horizon: 64
    summary_freq: 32000
    max_steps: 400000
checkpoint_settings:
  run_id: demo
  force: true
