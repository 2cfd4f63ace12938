"""What to do instead, for the parts of TensorFlow that headrace leaves out."""

import re

_DEFAULT = (
    "Check the spelling; if TensorFlow has this name, build it from other ops or run this program on "
    "TensorFlow."
)

# By a pattern for one part of a dotted name. The first that matches is used.
ADVICE = {
    r"tpu|TPU\w+": "TPUs are left out. Drop the TPU set-up, or run this program on TensorFlow.",
    r"profiler": (
        "Take a profile in the process itself, with tf.profiler.experimental.start and stop, or run the "
        "program with `headrace profile`."
    ),
    r"dtensor": "DTensor is left out. Use ordinary tensors and variables, which already use all cores.",
    r"lite": (
        "TensorFlow Lite is left out. Convert the model with TensorFlow, and run .tflite files with the "
        "package ai-edge-litert."
    ),
    r"\w*Queue(Base|Runner|V2)?|\w*queue_runners?": (
        "Of the queues, there is only tf.queue.FIFOQueue. Build the input with tf.data."
    ),
    r"feature_column": (
        "Feature columns are left out. Use keras.utils.FeatureSpace, or Keras's preprocessing layers such as "
        "StringLookup and Normalization."
    ),
    r"estimator": "Estimator is left out, as it is of TensorFlow since 2.16. Train with keras.Model.fit.",
    r"MaxShardSizePolicy|Shard(ByTaskPolicy|ableTensor|ingCallback)": (
        "headrace reads checkpoints with any number of data files, but writes one. Leave out the policy."
    ),
    r"\w*Strategy|Server|coordinator|partitioners|rpc|Preemption\w+|TerminationConfig": (
        "Parameter servers and remote calls are left out. Use tf.distribute.MultiWorkerMirroredStrategy "
        "with `headrace launch`, and checkpoints to resume from."
    ),
    r"(GCE|Kubernetes|Slurm)ClusterResolver": (
        "MPI finds the workers. Start them with mpiexec or srun, and pass no resolver."
    ),
    r"LinearOperator\w+": "Build the matrix, and wrap it in tf.linalg.LinearOperatorFullMatrix.",
    r"(random_)?index_shuffle": "Gather from tf.random.experimental.stateless_shuffle of a tf.range.",
    r"contrib": "It ended with TensorFlow 1. Most of it moved to Keras or to the tf namespace.",
    r"get_(include|lib|compile_flags|link_flags)": (
        "Ops compiled for TensorFlow cannot be loaded. Register the op with headrace.register_op, whose "
        "kernel can be a plain C function."
    ),
    r"experimental_connect_to_host|create_local_cluster": (
        "Ops cannot run on remote workers or TPUs. Drop the call to run on this machine."
    ),
    r"(en|dis)able_check_numerics": "Put tf.debugging.check_numerics around the tensors that you suspect.",
    r"RNNCell\w+Wrapper": "Use the cells in keras.layers, which take `dropout` and `recurrent_dropout`.",
    r"fractional_(avg|max)_pool": "Use tf.nn.pool, or tf.image.resize for a ratio that is not whole.",
    r"with_space_to_batch": "Use tf.nn.convolution or tf.nn.pool, which take `dilations`.",
    r"learned_unigram_candidate_sampler": "Count the classes first, and use fixed_unigram_candidate_sampler.",
    r"qu?int(8|16|32)": "Quantized dtypes are left out. Use the integer dtype of that size, and a scale.",
    r"(AdagradDA|Ftrl|Proximal\w+|SyncReplicas)Optimizer": (
        "Use another of the optimizers in tf.compat.v1.train, or one from keras.optimizers."
    ),
    r"(Interactive)?Session|placeholder|get_variable|variable_scope|global_variables_initializer|ConfigProto"
    r"|(get|reset)_default_graph|set_random_seed|\w+Optimizer|Saver": (
        "It belongs to TensorFlow 1. For such a program, write `import tensorflow.compat.v1 as tf` and call "
        "tf.disable_v2_behavior()."
    ),
    r"log|log1p|ceil|rsqrt|erf|is_nan|is_inf|is_finite|squared_difference|reciprocal|confusion_matrix": (
        "Since TensorFlow 2, it is in tf.math."
    ),
    r"random_(normal|uniform|shuffle)|truncated_normal": (
        "Since TensorFlow 2, it is in tf.random, as in tf.random.normal."
    ),
    r"rnn_cell|\w*(dynamic|static|raw)\w*_rnn|CudnnRNN\w*|\w*BlockLSTM\w*": (
        "Use keras.layers.LSTM, GRU or RNN, or write the loop with tf.scan."
    ),
    r"(TextLine|TFRecord|WholeFile|FixedLengthRecord|Identity)Reader(V2)?|Reader[A-Z]\w+|\w+_producer"
    r"|shuffle_batch\w*|Coordinator": "Input queues and their readers are left out. Use tf.data.",
    r"Monitored(Training)?Session|Supervisor|Scaffold|\w+Hook": (
        "Write the training loop with a tf.compat.v1.Session and a Saver, or use keras.Model.fit."
    ),
    r"tutorials": "It ended with TensorFlow 1. Load MNIST with keras.datasets.mnist.load_data.",
    r"python": (
        "tensorflow.python is private, and headrace has little of it. Use the public name, such as tf.nest "
        "for python.util.nest or tf.keras for python.keras."
    ),
    r"layers": "tf.compat.v1.layers has the common layers as functions. For the others, use keras.layers.",
    r"metrics|losses": "Use the class for it in keras.metrics or keras.losses.",
    r"RegisterGradient|no_gradient": "Use tf.custom_gradient or tf.stop_gradient.",
}


def advice(name: str) -> str:
    """What a user who wanted the dotted `name` can do."""
    parts = name.split(".")
    matching = (
        text for pattern, text in ADVICE.items() if any(re.fullmatch(pattern, part) for part in parts)
    )
    return next(matching, _DEFAULT)
