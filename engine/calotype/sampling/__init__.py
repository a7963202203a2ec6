"""From noise to a clean latent: noise levels, schedules, samplers and random numbers.

Everything here sees a latent as `signal(sigma) * clean + sigma * noise` and a model as a function
from that latent to its guess at `clean`, so one sampler serves epsilon, v and flow models.
"""
