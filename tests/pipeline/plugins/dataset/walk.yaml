_target_: custom_components.Walk
rows: 200
