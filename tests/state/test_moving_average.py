"""tf.train.ExponentialMovingAverage."""

from oracle import outcome, same_as_tensorflow


@same_as_tensorflow
def test_averages_follow_their_variables(tf):
    found = []
    for options in {}, {"num_updates": 3}:
        weight = tf.Variable([1.0, 2.0], name="weight")
        averages = tf.train.ExponentialMovingAverage(0.9, name=f"slow{len(found)}", **options)
        found += [averages.average(weight), averages.average_name(weight)]

        @tf.function
        def step(weight=weight, averages=averages):
            weight.assign_add([1.0, 3.0])
            averages.apply([weight])

        averages.apply([weight])
        step()
        step()
        found += [averages.average(weight).numpy(), averages.average(weight).trainable]
    return found, outcome(averages.apply, [tf.Variable(1)])


@same_as_tensorflow
def test_an_average_made_while_tracing(tf):
    weight, averages = tf.Variable(1.0), tf.train.ExponentialMovingAverage(0.5)

    @tf.function
    def step():
        weight.assign_add(2.0)
        averages.apply([weight])

    step()
    step()
    return averages.average(weight).numpy()


@same_as_tensorflow
def test_averages_in_a_graph(tf):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        weight, _ = tf.Variable(1.0, name="weight"), tf.Variable(0, trainable=False, name="step")
        averages = tf.train.ExponentialMovingAverage(0.5)
        update = averages.apply()
        session.run(tf.compat.v1.global_variables_initializer())
        session.run(weight.assign(5.0))
        session.run(update)
        names = {name: variable.name for name, variable in averages.variables_to_restore().items()}
        return session.run(averages.average(weight)), names
