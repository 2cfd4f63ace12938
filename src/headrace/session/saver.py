"""`Saver`: checkpoints whose keys are the names of variables, written and read by ops of the graph."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Mapping
from typing import Any

from headrace.core import dtypes, errors
from headrace.core.context import context
from headrace.core.convert import constant
from headrace.core.names import name_scope
from headrace.core.tensor import Tensor
from headrace.ops import control_flow, shapes
from headrace.ops.legacy.others import PlaceholderWithDefault
from headrace.saving import checkpoint_state
from headrace.saving.graph_files import write_graph
from headrace.saving.graphs.file_ops import RestoreV2, SaveV2
from headrace.session import meta_graph, variables
from headrace.session.graph import get_default_graph
from headrace.wire import bundle_writer, files, graph_protos


def _by_name(var_list: Any) -> dict[str, Any]:
    if isinstance(var_list, Mapping):
        return dict(sorted(var_list.items()))
    named: dict[str, Any] = {}
    for variable in var_list:
        if not hasattr(variable, "assign"):
            raise TypeError(f"A Saver saves variables, not {variable!r}.")
        if named.setdefault(name := variable.name.removesuffix(":0"), variable) is not variable:
            raise ValueError(f"Two variables are named {name!r}. Pass a dict that gives each its own key.")
    return dict(sorted(named.items()))


class Saver:
    """Saves and restores `var_list`, a list or a dict by key, which defaults to all global variables.

    It keeps the last `max_to_keep` checkpoints, and one of every `keep_checkpoint_every_n_hours`.
    """

    def __init__(
        self,
        var_list: Any = None,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float = 10000.0,
        name: str | None = None,
        restore_sequentially: bool = False,
        saver_def: Any = None,
        builder: Any = None,
        defer_build: bool = False,
        allow_empty: bool = False,
        write_version: int = 2,
        pad_step_number: bool = False,
        save_relative_paths: bool = False,
        filename: str | None = None,
    ) -> None:
        if builder is not None or defer_build or write_version != 2:
            raise NotImplementedError("A Saver takes no `builder`, `defer_build` or older `write_version`.")
        self._max_to_keep, self._interval = max_to_keep, keep_checkpoint_every_n_hours * 3600
        self._next_to_keep = time.time() + self._interval
        self._reshape, self._pad, self._relative = reshape, pad_step_number, save_relative_paths
        self._kept: dict[str, float] = {}  # when each was written, oldest first
        self.saver_def = saver_def
        self._variables: dict[str, Any] = {}
        if saver_def is not None:
            return
        if var_list is None and context.graph is None:
            raise RuntimeError("With eager execution, a Saver needs `var_list`. Or use tf.train.Checkpoint.")
        self._variables = _by_name(variables.global_variables() if var_list is None else var_list)
        if not self._variables and not allow_empty:
            raise ValueError("No variables to save. Make the Saver after the model.")
        if context.graph is not None and self._variables:
            with name_scope(name or "save"):
                self._build(filename or "model")

    def _build(self, filename: str) -> None:
        prefix = PlaceholderWithDefault(constant(filename), shape=(), name="Const")
        with control_flow.control_dependencies([self._write(prefix)]):
            saved: Any = shapes.identity(prefix, "control_dependency")
        restore: Any = control_flow.group(self._read(prefix), name="restore_all")
        self.saver_def = graph_protos.SaverDef(
            filename_tensor_name=prefix.name,
            save_tensor_name=saved.name,
            restore_op_name=restore.name,
            max_to_keep=self._max_to_keep,
            keep_checkpoint_every_n_hours=self._interval / 3600,
            version=2,
        )

    def _keys(self) -> list[Tensor]:
        """Each variable's key, and where it lies in the whole if it is a slice of an imported one."""
        keys, slices = [], []
        for key, variable in self._variables.items():
            info = getattr(getattr(variable, "_proto", None), "save_slice_info_def", None)
            keys.append(info.full_name if info and info.full_name else key)
            spans = ":".join(f"{a},{b}" for a, b in zip(info.var_offset, info.var_shape)) if info else ""
            slices.append(" ".join([*map(str, info.full_shape), spans]) if info and spans else "")
        return [constant(keys, dtypes.string), constant(slices, dtypes.string)]

    def _write(self, prefix: Any) -> Any:
        SaveV2(prefix, *self._keys(), *(variable.read_value() for variable in self._variables.values()))
        return control_flow.last_node()

    def _read(self, prefix: Any) -> list[Any]:
        targets = list(self._variables.values())
        values = RestoreV2(prefix, *self._keys(), dtypes=tuple(variable.dtype for variable in targets))
        if self._reshape:
            values = [shapes.reshape(value, variable.shape) for variable, value in zip(targets, values)]
        return [variable.assign(value, read_value=False) for variable, value in zip(targets, values)]

    @property
    def last_checkpoints(self) -> list[str]:
        """The checkpoints that have not been deleted, oldest first."""
        return list(self._kept)

    def recover_last_checkpoints(self, checkpoint_paths: Any) -> None:
        """Count those of these checkpoints that exist among the ones to delete in time."""
        found = [path for path in checkpoint_paths if files.exists(f"{path}.index")]
        self._kept = {path: files.stat(f"{path}.index").mtime_nsec / 1e9 for path in found}

    def as_saver_def(self) -> Any:
        """The names of this saver's ops."""
        return self.saver_def

    def save(
        self,
        sess: Any,
        save_path: Any,
        global_step: Any = None,
        latest_filename: str | None = None,
        meta_graph_suffix: str = "meta",
        write_meta_graph: bool = True,
        write_state: bool = True,
        strip_default_attrs: bool = False,
        save_debug_info: bool = False,
    ) -> str | None:
        """Write a checkpoint with the prefix `save_path`, followed by the step if given, and return that."""
        if self.saver_def is None and not self._variables:
            return None
        path = files.as_path(save_path)
        if global_step is not None:
            step = (
                variables.global_step(sess, global_step) if hasattr(global_step, "get_shape") else global_step
            )
            path += f"-{step:08d}" if self._pad else f"-{step}"
        if self.saver_def is None:
            self._write(path)
        else:
            sess.run(self.saver_def.save_tensor_name, {self.saver_def.filename_tensor_name: path})
            if write_meta_graph:
                self._write_meta_graph(sess.graph, f"{path}.{meta_graph_suffix}")
        if write_state:
            self._record(path, latest_filename, meta_graph_suffix)
        return path

    def _write_meta_graph(self, graph: Any, path: str) -> None:
        try:
            export_meta_graph(path, saver_def=self.saver_def, graph=graph)
        except ValueError as error:
            hint = "The variables were saved. Pass write_meta_graph=False to save only them."
            warnings.warn(f"No .meta file was written. {error} {hint}", stacklevel=3)

    def _record(self, path: str, latest_filename: str | None, suffix: str) -> None:
        self._kept.pop(path, None)
        self._kept[path] = time.time()
        surplus = list(self._kept)[: -self._max_to_keep] if self._max_to_keep else []
        written = {old: self._kept.pop(old) for old in surplus}
        folder, listed = os.path.dirname(path), self.last_checkpoints
        if self._relative:
            listed = [os.path.relpath(each, folder) for each in listed]
            state = checkpoint_state.CheckpointState(
                model_checkpoint_path=listed[-1], all_model_checkpoint_paths=listed
            )
            files.write_atomically(files.join(folder, latest_filename or "checkpoint"), str(state).encode())
        else:
            checkpoint_state.update_checkpoint_state(folder, path, listed, latest_filename)
        for old, when in written.items():
            if when > self._next_to_keep:
                self._next_to_keep += self._interval
                continue
            bundle_writer.remove(old)
            if files.exists(f"{old}.{suffix}"):
                files.remove(f"{old}.{suffix}")

    def restore(self, sess: Any, save_path: Any) -> None:
        """Give the variables the values in the checkpoint with this prefix. They need no initializing."""
        if self.saver_def is None and not self._variables:
            return
        if save_path is None:
            raise ValueError("Can't load save_path when it is None. There may be no checkpoint yet.")
        path = files.as_path(save_path)
        if not files.exists(f"{path}.index"):
            raise ValueError(f"The passed save_path is not a valid checkpoint: there is no {path}.index.")
        if self.saver_def is None:
            self._read(path)
        else:
            sess.run(self.saver_def.restore_op_name, {self.saver_def.filename_tensor_name: path})

    def export_meta_graph(
        self, filename: Any = None, collection_list: Any = None, as_text: bool = False
    ) -> Any:
        """The default graph and this saver as a `MetaGraphDef`, which is also written to `filename`."""
        return export_meta_graph(filename, None, None, self.saver_def, collection_list, as_text)


def export_meta_graph(
    filename: Any = None,
    meta_info_def: Any = None,
    graph_def: Any = None,
    saver_def: Any = None,
    collection_list: Any = None,
    as_text: bool = False,
    graph: Any = None,
    export_scope: str | None = None,
    clear_devices: bool = False,
    clear_extraneous_savers: bool = False,
    strip_default_attrs: bool = False,
    save_debug_info: bool = False,
    **kwargs: Any,
) -> Any:
    """A graph and its collections as a `MetaGraphDef`, which is also written to `filename`."""
    if export_scope or kwargs:
        raise NotImplementedError(
            "Only a whole graph can be exported. Leave out `export_scope` and its options."
        )
    meta = meta_graph.describe(graph or get_default_graph(), saver_def, collection_list)
    for field, given in ((meta.meta_info_def, meta_info_def), (meta.graph_def, graph_def)):
        if given is not None:
            field.CopyFrom(given)
    if filename:
        write_graph(meta, *os.path.split(files.as_path(filename)), as_text)
    return meta


def saver_of(meta: Any, prefix: str) -> Saver | None:
    """The saver of a `MetaGraphDef` that has been imported into the default graph, if it has variables."""
    if not meta.HasField("saver_def"):
        found = variables.global_variables(prefix)
        return Saver({each.op.name.removeprefix(prefix): each for each in found}) if found else None
    names = graph_protos.SaverDef()
    names.CopyFrom(meta.saver_def)
    for field in ("filename_tensor_name", "save_tensor_name", "restore_op_name"):
        setattr(names, field, prefix + getattr(names, field))
    hours = names.keep_checkpoint_every_n_hours or 10000.0
    return Saver(saver_def=names, max_to_keep=names.max_to_keep, keep_checkpoint_every_n_hours=hours)


def import_meta_graph(
    meta_graph_or_file: Any, clear_devices: bool = False, import_scope: str | None = None, **kwargs: Any
) -> Saver | None:
    """Add a saved graph and its collections to the default graph, and return the saver of its variables."""
    if context.graph is None:
        raise RuntimeError("A MetaGraph needs a graph to go into. Use `with tf.Graph().as_default():`.")
    if unknown := kwargs.keys() - {"input_map"}:
        raise NotImplementedError(f"import_meta_graph does not take {', '.join(unknown)}.")
    is_message = hasattr(meta_graph_or_file, "graph_def")
    meta = meta_graph_or_file if is_message else meta_graph.read(meta_graph_or_file)
    return saver_of(meta, meta_graph.add_to(get_default_graph(), meta, import_scope, kwargs.get("input_map")))


def init_from_checkpoint(ckpt_dir_or_file: Any, assignment_map: Any) -> None:
    """Make variables start from a checkpoint's values.

    `assignment_map` maps its keys to variables or their names, or its scopes (`old/`) to ours (`new/`).
    """
    from headrace.saving.checkpoint_reader import load_checkpoint

    reader, ours = load_checkpoint(ckpt_dir_or_file), _by_name(variables.global_variables())
    for key, target in dict(assignment_map).items():
        if isinstance(target, str) and target.endswith("/"):
            old, new = key.lstrip("/"), target.lstrip("/")
            pairs = [(old + name.removeprefix(new), v) for name, v in ours.items() if name.startswith(new)]
        elif isinstance(target, str) and target not in ours:
            raise ValueError(f"There is no variable named {target!r}. The name of a scope must end in `/`.")
        else:
            pairs = [(key, ours[target] if isinstance(target, str) else target)]
        for name, variable in pairs:
            try:
                value = reader.get_tensor(name)
            except errors.NotFoundError:
                raise ValueError(
                    f"Tensor {name} is not found in the checkpoint {ckpt_dir_or_file}."
                ) from None
            assigned = variable.assign(value, read_value=False)
            if isinstance(variable, variables.GraphVariable):
                variable._initializer, variable._initial_value = assigned, assigned.inputs[1]
