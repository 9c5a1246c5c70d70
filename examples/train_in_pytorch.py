"""Train a color denoiser in a plain PyTorch loop with `WienerLoss`, and test it on a new image.

The network, the optimizer and the tensors are PyTorch's own. The figure shows the noisy input, the
network's output and the original.
"""

import os

os.environ["KERAS_BACKEND"] = "torch"  # Keras reads this when it is first imported.

import matplotlib.pyplot as plt
import numpy as np
import torch
from skimage import data, metrics
from sklearn.feature_extraction.image import extract_patches_2d
from torch import nn

import keras_wiener as kw

torch.manual_seed(0)
device = torch.accelerator.current_accelerator(check_available=True) or "cpu"


def to_channels_first(images: np.ndarray) -> torch.Tensor:
    return torch.tensor(images, device=device).permute(0, 3, 1, 2) / 255


def add_noise(images: torch.Tensor) -> torch.Tensor:
    return images + 0.1 * torch.randn_like(images)


photographs = [data.coffee(), data.chelsea(), data.rocket(), data.immunohistochemistry()]
patches = [extract_patches_2d(p, (32, 32), max_patches=200, random_state=0) for p in photographs]
targets = to_channels_first(np.concatenate(patches))

noise_estimator = nn.Sequential(
    nn.Conv2d(3, 16, 5, padding="same", padding_mode="reflect"),
    nn.ReLU(),
    nn.Conv2d(16, 3, 3, padding="same", padding_mode="reflect"),
).to(device)
optimizer = torch.optim.Adam(noise_estimator.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 400)
criterion = kw.WienerLoss(data_format="channels_first")


def denoise_images(images: torch.Tensor) -> torch.Tensor:
    return images - noise_estimator(images - 0.5)


for indices in torch.randint(len(targets), (400, 8)):
    target = targets[indices]
    loss = criterion(target, denoise_images(add_noise(target)))  # The target comes first.
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()

original = to_channels_first(data.astronaut()[None, 30:190, 140:300])
with torch.inference_mode():
    noisy = add_noise(original)
    tensors = {"Noisy": noisy, "Denoised": denoise_images(noisy), "Original": original}
images = {name: x[0].permute(1, 2, 0).clip(0, 1).cpu().numpy() for name, x in tensors.items()}
psnr = {
    name: metrics.peak_signal_noise_ratio(images["Original"], images[name])
    for name in ("Noisy", "Denoised")
}

figure, axes = plt.subplots(1, 3, figsize=(10, 3.8), layout="constrained")
for axis, (name, image) in zip(axes, images.items(), strict=True):
    axis.imshow(image)
    axis.set(title=f"{name}, {psnr[name]:.1f} dB" if name in psnr else name, xticks=[], yticks=[])
figure.savefig("train_in_pytorch.png")
print("Wrote train_in_pytorch.png")
