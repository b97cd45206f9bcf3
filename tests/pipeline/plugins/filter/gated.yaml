_target_: custom_components.GatedFilter
blocking_seed: 1000
kill_seed: 1000
padding_size: 0
