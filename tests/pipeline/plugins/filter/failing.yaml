_target_: custom_components.FailingFilter
error_type: ValueError
fails_in_check: false
