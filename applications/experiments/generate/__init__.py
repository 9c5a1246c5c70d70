"""Generation by Wiener diffusion, compared with baseline samplers."""
