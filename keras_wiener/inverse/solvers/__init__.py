"""Iterative solvers of ½‖Ax - y‖² + weight · R(x), behind the `Solver` protocol."""
