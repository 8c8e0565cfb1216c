section: Damped oscillators
