"""tf.train.CheckpointView."""

import tempfile

from oracle import same_as_tensorflow


@same_as_tensorflow
def test_matching_objects_with_a_checkpoint(tf):
    def module(*names):
        made = tf.Module()
        for name in names:
            setattr(made, name, tf.Variable(1.0, name=name))
        made.more = [tf.Variable(2.0, name="listed")]
        return made

    with tempfile.TemporaryDirectory() as folder:
        view = tf.train.CheckpointView(tf.train.Checkpoint(module("a", "b")).save(f"{folder}/model"))
        matches, only_stored, only_ours = view.diff(module("b", "c"))
        names = {str(number): each.name for number, each in matches.items() if isinstance(each, tf.Variable)}
        return view.children(0), view.descendants(), names, only_stored, [each.name for each in only_ours]
