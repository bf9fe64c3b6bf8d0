"""`petlift train`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import petlift
from petlift.cli.options import (
    Cohort,
    Device,
    Overwrite,
    Seed,
    drop_unset_options,
)
from petlift.cli.parsers import parse_duration_s
from petlift.cli.progress import display_progress


def run_train(
    recipe: Annotated[
        str,
        Argument(
            help="Denoisers: compact, cgan, m-sr, t-dl, auto-context. "
            "Pseudo-CT: physics, highresnet, multi-hypothesis, imitation."
        ),
    ],
    cohort: Cohort,
    output: Annotated[Path, Option("--output", "-o", help="The model directory.")],
    from_model: Annotated[
        str | None,
        Option("--from", metavar="MODEL", help="Fine-tune this model. Bundled models: default, simulated."),
    ] = None,
    budget_s: Annotated[
        float | None,
        Option(
            "--budget", parser=parse_duration_s, metavar="TIME", help="The time limit for training steps, such as 10m."
        ),
    ] = None,
    validation: Annotated[Path | None, Option(help="The validation cohort. [default: a fifth of COHORT]")] = None,
    guides: Annotated[
        list[str] | None, Option("--guide", help="t1 or t2: an MR column to add as an input. Repeat for both.")
    ] = None,
    network: Annotated[
        str | None, Option(help="For compact: wiener, or compact for a plain U-net. [default: wiener]")
    ] = None,
    width: Annotated[int | None, Option(help="Feature maps in the first layer. [compact: 32, cgan: 64]")] = None,
    view: Annotated[str | None, Option(help="For cgan in 2D: axial, coronal or sagittal. [default: 3d]")] = None,
    skips: Annotated[bool | None, Option(help="Without skip connections, cgan has six layers. [default: yes]")] = None,
    epochs: Annotated[float | None, Option(help="Epochs per stage. [compact: 20, cgan: 200]")] = None,
    stages: Annotated[int | None, Option(help="The number of cascaded networks. [compact: 1, cgan: 2]")] = None,
    adversarial: Annotated[bool | None, Option(help="Train against a discriminator. [compact: no, cgan: yes]")] = None,
    loss: Annotated[str | None, Option(help="l1, l2 or log_l2. [compact: log_l2, cgan: l1]")] = None,
    patch: Annotated[int | None, Option(help="The patch size in voxels. [compact: 24, cgan: 64]")] = None,
    stride: Annotated[int | None, Option(help="The stride of cgan's patches, in voxels. [default: 16]")] = None,
    batch: Annotated[int | None, Option(help="The batch size, in patches. [compact: 16, cgan: 4]")] = None,
    learning_rate: Annotated[
        float | None, Option(help="The learning rate. [compact: 0.0012, cgan: 0.0002; a quarter with --from]")
    ] = None,
    batch_statistics: Annotated[
        bool | None, Option(help="Use cgan's batch statistics and dropout at inference. [default: no]")
    ] = None,
    capture: Annotated[
        bool | None, Option(help="Compile the generator, as a CUDA graph on a GPU. [default: no]")
    ] = None,
    t2: Annotated[bool | None, Option(help="Pseudo-CT: take a T2 as well as the T1. [default: no]")] = None,
    backbone: Annotated[str | None, Option(help="Pseudo-CT: highresnet or unet. [physics: unet]")] = None,
    dims: Annotated[int | None, Option(help="Pseudo-CT: 2 for slices, 3 for patches. [default: 2]")] = None,
    hypotheses: Annotated[
        int | None, Option(help="Pseudo-CT: the number of hypotheses. [highresnet: 1, others: 3]")
    ] = None,
    dropout: Annotated[float | None, Option(help="Pseudo-CT: the rate of Monte Carlo dropout. [default: 0]")] = None,
    pet_weight: Annotated[
        float | None, Option(help="Pseudo-CT: the weight of the PET loss relative to the CT loss.")
    ] = None,
    steps: Annotated[int | None, Option(help="Pseudo-CT: the total steps of all phases. [default: 30000]")] = None,
    notes: Annotated[str, Option(help="Text for the model card, such as credit for the data.")] = "",
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Train or fine-tune a denoiser or a pseudo-CT model.

    Run the same command again to resume after an interruption.
    """
    settings = drop_unset_options(
        guides=guides and tuple(name.lower() for name in guides),
        network=network and network.lower(),
        width=width,
        view=view and view.lower(),
        skips=skips,
        epochs=epochs,
        stages=stages,
        adversarial=adversarial,
        loss=loss,
        patch=patch,
        stride=stride,
        batch=batch,
        learning_rate=learning_rate,
        batch_statistics=batch_statistics,
        capture=capture,
        t2=t2,
        backbone=backbone and backbone.lower(),
        dims=dims,
        hypotheses=hypotheses,
        dropout=dropout,
        pet_weight=pet_weight,
        steps=steps,
    )
    with display_progress() as progress:
        model = petlift.train(
            recipe.lower(),
            cohort,
            output,
            settings=settings,
            validation=validation,
            from_model=from_model,
            budget_s=budget_s,
            seed=seed,
            device=device,
            notes=notes,
            overwrite=overwrite,
            progress=progress,
        )
    from petlift.training.distributed import get_rank

    if get_rank():
        return
    training_data = model.card.training_data
    print(
        f"Validation on {training_data['validation_scans']} {training_data['origin']} scans, "
        f"held out by {training_data['split_by']}:"
    )
    if isinstance(model, petlift.Denoiser):
        _print_denoiser_metrics(model)
        next_command = "denoise IMAGE" + "".join(f" --mr {name.upper()}" for name in model.recipe.guides)
    else:
        _print_ct_model_metrics(model)
        next_command = "pseudo-ct" + "".join(f" --{name} {name.upper()}" for name in model.recipe.input_columns)
    print(f"Wrote {output}\nNext: petlift {next_command} -o OUT.nii.gz --model {shlex.quote(str(output))}")


def _print_ct_model_metrics(model: "petlift.CtModel") -> None:
    metrics = model.card.figures
    print(
        f"  {metrics['mae_hu']:.0f} HU from the CT in the head, {metrics['pet_error_percent']:.2f}% in PET in the brain"
    )
    if "residual_explained" in metrics:
        print(f"  The second network predicted {metrics['residual_explained']:.0%} of the squared PET residuals")


def _print_denoiser_metrics(model: "petlift.Denoiser") -> None:
    metrics_by_stage = {name: metrics for name, metrics in model.card.figures.items() if name != "method"}
    for name, metrics in metrics_by_stage.items():
        print(f"  {name:<8} PSNR {metrics['psnr_db']:.2f} dB, NMSE {metrics['nmse']:.4f}, bias {metrics['bias']:+.1%}")
    if [*metrics_by_stage.values()][-1]["nmse"] >= metrics_by_stage["input"]["nmse"]:
        print("The model does not reduce the NMSE of its input. Train it for longer.")
    min_ratio, max_ratio = model.card.training_data["low_to_full_ratio"]
    if min_ratio < 0.85 or max_ratio > 1.15:
        print(f"Low-dose means were {min_ratio} to {max_ratio} of full dose. The model preserves the input scale.")
