"""`mlu-patcher schema`."""

import click

from mlu_patcher.manifest.json_schema import json_schema


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of a manifest, for editors."""
    click.echo(json_schema(), nl=False)
