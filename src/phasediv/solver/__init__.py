"""The estimator, written once for both devices as fused kernels between FFTs.

`api` checks a call and describes it as a `Setup`, which `runtime` plans and feeds in batches. `prepare`
measures the images. `terms` declares the physical effects, `model` turns them into transfer functions, and
`scenes` gives the cost, its gradient and its curvature. `search` takes the steps and chooses which terms to
free, `trust` gives the error bars and the verdict, and `restore` the image. See docs/architecture.md.
"""
