"""tf.queue.FIFOQueue, and tables that are filled from datasets."""

from concurrent.futures import ThreadPoolExecutor

from oracle import outcome, same_as_tensorflow


@same_as_tensorflow
def test_a_queue_from_start_to_close(tf):
    queue = tf.queue.FIFOQueue(9, [tf.int32, tf.string], [[2], []], ["pair", "word"])
    queue.enqueue({"pair": [1, 2], "word": "a"})

    @tf.function
    def fill():
        queue.enqueue_many({"pair": tf.ones([4, 2], tf.int32), "word": list("bcde")})

    fill()
    seen = [queue.size(), tf.function(queue.dequeue)(), tf.function(lambda: queue.dequeue_many(2))()]
    seen += [queue.dequeue_many(0), queue.is_closed(), outcome(lambda: queue.enqueue(([1, 2], "a")))]
    seen += [outcome(lambda: queue.enqueue({"pair": [1], "word": "a"}))]
    queue.close()
    seen += [outcome(lambda: queue.enqueue({"pair": [1, 2], "word": "a"}))]
    seen += [outcome(lambda: queue.dequeue_many(3)), queue.dequeue_up_to(3), queue.is_closed()]
    return [*seen, outcome(queue.dequeue), outcome(lambda: queue.dequeue_up_to(1))]


@same_as_tensorflow
def test_batches_larger_than_a_queue_pass_between_threads(tf):
    queue, total = tf.queue.FIFOQueue(2, tf.int32, [[]]), tf.Variable(0)

    @tf.function
    def consume():
        total.assign_add(1)
        batch = queue.dequeue_many(5)
        total.assign_add(tf.reduce_sum(batch))
        return batch

    @tf.function
    def produce():
        total.assign_add(100)
        queue.enqueue_many(tf.range(10))

    with ThreadPoolExecutor(1) as pool:
        produced = pool.submit(produce)
        batches = [consume(), consume()]
        produced.result()
    return batches, total.numpy()


@same_as_tensorflow
def test_tables_from_datasets(tf):
    pairs = tf.data.Dataset.from_tensor_slices((["a", "b", "c"], tf.range(3, dtype=tf.int64)))
    make, keys = tf.data.experimental.table_from_dataset, tf.constant(["c", "a", "other"])
    tables = [
        tf.lookup.StaticHashTable(tf.data.experimental.DatasetInitializer(pairs), -5),
        make(pairs),
        make(pairs, num_oov_buckets=7),
        make(pairs, vocab_size=2, default_value=9),
    ]
    failures = [lambda: make(pairs, vocab_size=4), lambda: make(pairs.batch(2))]
    return [table.lookup(keys) for table in tables], [outcome(each) for each in failures]
