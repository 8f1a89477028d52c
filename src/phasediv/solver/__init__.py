"""The estimator, written once for both devices as fused kernels between FFTs.

`api` checks a request and describes it as a `Setup`. An `Engine` plans that setup for a number of
problems at a time, and `batch` feeds engines. Inside an engine a scene model (`extended` or `point`)
gives the misfit, its gradient and its curvature, and `optimiser` takes the steps.
"""
