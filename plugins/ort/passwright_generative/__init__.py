"""Folders of models that generate text: `passwright optimize FOLDER -o OUT/`."""

import passwright

PASSWRIGHT_API = 1


@passwright.hookimpl
def passwright_read_folder(folder: passwright.Folder) -> passwright.Generation | None:
    # Every run of Passwright imports this module, and most have no folder.
    from passwright_generative.export import read_export

    return read_export(folder)
