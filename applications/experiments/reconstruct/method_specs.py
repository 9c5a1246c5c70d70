"""The table of reconstruction methods. It imports nothing heavy, so argument parsing can use it."""

import dataclasses
from typing import Literal

_DIRECT_TITLES = {"ct": "FBP", "denoise": "Noisy", "deblur": "Blurred"}


@dataclasses.dataclass(frozen=True)
class MethodSpec:
    """One choice of `--methods`.

    Attributes:
        name: The value on the command line, and the stem of the method's files.
        title: The label in reports.
        kind: "direct" needs no prior, "variational" minimizes a data term plus a regularizer, and
            "unet" post-processes the direct estimate.
        regularizer: The name of a variational method's class in `keras_wiener.inverse`.
        data_term: A variational method's data term.
        uses_bregman: Whether Bregman iterations wrap the solver.
        loss: The loss that trains a U-net.
        is_exportable: Whether `export` can serve the method.
    """

    name: str
    title: str
    kind: Literal["direct", "variational", "unet"]
    regularizer: str = ""
    data_term: Literal["least_squares", "wiener"] = "least_squares"
    uses_bregman: bool = False
    loss: str = ""
    is_exportable: bool = True

    @property
    def uses_critic(self) -> bool:
        return self.regularizer == "AdversarialRegularizer"

    @property
    def is_learned(self) -> bool:
        return self.uses_critic or self.kind == "unet"

    def get_title(self, problem: str) -> str:
        """Return the label in a report on `problem`, which has its own name for "direct"."""
        return _DIRECT_TITLES.get(problem, self.title) if self.kind == "direct" else self.title


METHOD_SPECS = {
    spec.name: spec
    for spec in (
        MethodSpec("direct", "Zero filling", "direct", is_exportable=False),
        MethodSpec("tv", "TV", "variational", "TV"),
        MethodSpec("tv2", "Second-order TV", "variational", "SecondOrderTV"),
        MethodSpec("tgv", "TGV", "variational", "TGV"),
        MethodSpec(
            "bregman", "Bregman-TV", "variational", "TV", uses_bregman=True, is_exportable=False
        ),
        MethodSpec("tv_wiener", "TV, Wiener data term", "variational", "TV", data_term="wiener"),
        MethodSpec("adversarial", "Adversarial", "variational", "AdversarialRegularizer"),
        MethodSpec("unet_mse", "U-net, MSE", "unet", loss="mse"),
        MethodSpec("unet_wiener", "U-net, Wiener loss", "unet", loss="wiener"),
    )
}
CRITIC_METHOD = METHOD_SPECS["adversarial"]
CRITIC_FILE = f"{CRITIC_METHOD.name}.keras"
