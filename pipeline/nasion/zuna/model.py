"""A loaded checkpoint: strict weights in, checked arrays in, latents and samples out."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from nasion.errors import InputError, ModelError
from nasion.zuna.checkpoint import CONFIG, WAY_OUT, Checkpoint
from nasion.zuna.devices import explaining, usable_device
from nasion.zuna.kernels import Compiler, choose_kernels, settle_precision
from nasion.zuna.network import EncoderDecoder, TokenLayout

Array = Tensor | np.ndarray
Lengths = Sequence[int] | Array
Velocity = Callable[[Tensor, float], Tensor]


def euler(velocity: Velocity, z: Tensor, steps: int) -> Tensor:
    """Follow the decoder's velocity from noise at t = 1 to signal at t = 0, as upstream does.

    Each of the equal steps is z ← z − velocity(z, t) / steps, with z of shape [S, 32].
    """
    for step in range(steps, 0, -1):
        z = z - velocity(z, step / steps) / steps
    return z


def adams(velocity: Velocity, z: Tensor, steps: int) -> Tensor:
    """Adams-Bashforth: second order at Euler's cost, by extrapolating from the last velocity."""
    last = None
    for step in range(steps, 0, -1):
        now = velocity(z, step / steps)
        z = z - (now if last is None else 1.5 * now - 0.5 * last) / steps
        last = now
    return z


SAMPLERS = {"euler": euler, "adams": adams}


class Zuna:
    """ZUNA on one device. Windows stand end to end, and each attends to itself alone."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        device: str | torch.device,
        precision: str,
        weights: np.ndarray | None = None,
    ) -> None:
        self.version, self.config = checkpoint.version, checkpoint.config
        self.device = usable_device(device)
        self.precision = settle_precision(precision, self.device)
        self._kernels = choose_kernels(self.precision, self.device, race=not self.config.is_toy)
        with explaining(device):
            self._network = _load(checkpoint, weights, self.device)
            self._network.pack(self._kernels)
        self._encoder_compiler = Compiler(self._network.encoder.layers, self.config)
        self._decoder_compiler = Compiler(self._network.decoder.layers, self.config)

    def compile(self) -> None:
        """Compile the layers at their next use, without waiting for enough work to repay it."""
        self._encoder_compiler.start()
        self._decoder_compiler.start()

    @torch.no_grad()
    def encode(self, tokens: Array, tok_idx: Array, lengths: Lengths) -> Tensor:
        """Turn tokens into latents.

        Parameters
        ----------
        tokens : array, shape (S, 32)
            Normalised signal. A token that is to be rebuilt is all zeros.
        tok_idx : array of int, shape (S, 4)
            Each token's x, y and z bin and its time slot.
        lengths : sequence of int
            Tokens per window. They add up to S.

        Returns
        -------
        latent : Tensor of float32, shape (S, latent_dim), on the network's device
        """
        return self._encode(*self._checked(tokens, tok_idx, lengths))

    @torch.no_grad()
    def sample(
        self,
        tokens: Array,
        tok_idx: Array,
        lengths: Lengths,
        *,
        noise: Array,
        steps: int = 50,
        cfg: float = 1.0,
        sampler: str = "euler",
        interrupt: Callable[[], object] | None = None,
    ) -> Tensor:
        """Generate every token anew, the zeroed ones too.

        Parameters
        ----------
        tokens, tok_idx, lengths
            As for `encode`.
        noise : array, shape (S, 32)
            The starting point: standard normal times ``config.stft_global_sigma`` (0.1).
        steps : int
            Passes through the decoder.
        cfg : float
            Guidance. Any value but 1 nearly doubles the cost.
        sampler : {"euler", "adams"}
            Upstream's, or a second-order one that needs fewer steps.
        interrupt : callable, optional
            Called before each step. It cancels by raising.

        Returns
        -------
        sample : Tensor of float32, shape (S, 32), on the network's device
        """
        if not isinstance(steps, Integral) or steps < 1:
            raise InputError(f"steps must be a whole number of 1 or more, not {steps!r}.")
        if not isinstance(cfg, Real) or not math.isfinite(cfg):
            raise InputError(f"cfg must be a finite number, not {cfg!r}: 1 means no guidance.")
        if sampler not in SAMPLERS:
            raise InputError(f"Unknown sampler {sampler!r}: use {' or '.join(SAMPLERS)}.")
        tokens, tok_idx, lengths = self._checked(tokens, tok_idx, lengths)
        noise = self._signal("noise", noise, len(tokens))

        decoder = self._network.decoder
        self._decoder_compiler.expect(steps * sum(map(self.config.decoder_flops, lengths)))
        latent = self._encode(tokens, tok_idx, lengths)
        context, blank = decoder.context(latent), decoder.context(torch.zeros_like(latent[:1]))
        layout = TokenLayout.of(tok_idx, lengths, self.config)

        def velocity(z: Tensor, t: float) -> Tensor:
            if interrupt:
                interrupt()
            guided = decoder(z, t, context, layout)
            return guided if cfg == 1 else decoder(z, t, blank, layout).lerp(guided, cfg)

        return SAMPLERS[sampler](velocity, noise, int(steps))

    def _encode(self, tokens: Tensor, tok_idx: Tensor, lengths: list[int]) -> Tensor:
        self._encoder_compiler.expect(sum(map(self.config.encoder_flops, lengths)))
        return self._network.encoder(tokens, tok_idx, lengths)

    def _checked(
        self, tokens: Array, tok_idx: Array, lengths: Lengths
    ) -> tuple[Tensor, Tensor, list[int]]:
        counts, tok_idx = _tensor("lengths", lengths), _tensor("tok_idx", tok_idx)
        if counts.ndim != 1 or counts.is_floating_point() or not len(counts) or counts.min() < 1:
            raise InputError("lengths must list the number of tokens, 1 or more, of each window.")
        if int(counts.max()) > self.config.max_tokens:
            raise InputError(
                f"A window of {counts.max()} tokens is over the model's limit of "
                f"{self.config.max_tokens}: use fewer channels or a shorter window."
            )
        total = int(counts.sum())
        tokens = self._signal("tokens", tokens, total)
        if tok_idx.shape != (total, 4) or tok_idx.is_floating_point():
            raise InputError(
                f"tok_idx must be integers of shape ({total}, 4), "
                f"not {tok_idx.dtype} of shape {tuple(tok_idx.shape)}."
            )
        tok_idx = tok_idx.long()
        if tok_idx.min() < 0 or tok_idx.max() >= self.config.max_seqlen:
            raise InputError(
                f"tok_idx runs from {tok_idx.min()} to {tok_idx.max()}, and this model takes "
                f"0 to {self.config.max_seqlen - 1}: use its own bins, or a shorter window."
            )
        return tokens, tok_idx.to(self.device), counts.tolist()

    def _signal(self, name: str, values: Array, total: int) -> Tensor:
        signal, shape = _tensor(name, values).float(), (total, self.config.input_dim)
        if signal.shape != shape:
            raise InputError(
                f"{name} must have shape {shape} to fit lengths, not {tuple(signal.shape)}."
            )
        if not signal.isfinite().all():
            raise InputError(f"NaN or infinity in {name} would spoil a whole window: assign 0.")
        return signal.to(self.device)


def _tensor(name: str, values: Lengths) -> Tensor:
    try:
        # A copy, since torch takes neither read-only arrays nor reversed views.
        return values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of numbers, with rows of one size.") from None


def _load(
    checkpoint: Checkpoint, weights: np.ndarray | None, device: torch.device
) -> EncoderDecoder:
    try:
        if weights is None:
            stored = safetensors.torch.load_file(checkpoint.weights)
        else:
            stored = safetensors.torch.load(weights.tobytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise ModelError(f"Cannot read {checkpoint.weights} ({error}). {WAY_OUT}") from None
    stored = {name.removeprefix("model."): tensor for name, tensor in stored.items()}
    with torch.device("meta"):
        network = EncoderDecoder(checkpoint.config, checkpoint.version)
    if faults := _mismatches(stored, network.state_dict()):
        more = f"; and {len(faults) - 3} more" if len(faults) > 3 else ""
        raise ModelError(
            f"{checkpoint.weights} does not fit its {CONFIG}: {'; '.join(faults[:3])}{more}. "
            "Take both files from the same ZUNA1 or ZUNA1.1 checkpoint."
        )
    # Copied, so that nothing stays mapped to a file that may be replaced.
    state = {name: stored.pop(name).to(device, torch.float32, copy=True) for name in list(stored)}
    for name, tensor in state.items():
        if not tensor.sum().isfinite():
            raise ModelError(f"{name} holds NaN or infinity in {checkpoint.weights}: replace it.")
    network.load_state_dict(state, assign=True)
    return network.requires_grad_(False)


def _mismatches(stored: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> list[str]:
    return [
        *(f"{name} is missing" for name in wanted if name not in stored),
        *(f"{name} is extra" for name in stored if name not in wanted),
        *(
            f"{name} has shape {list(stored[name].shape)}, not {list(tensor.shape)}"
            for name, tensor in wanted.items()
            if name in stored and stored[name].shape != tensor.shape
        ),
    ]
