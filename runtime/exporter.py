"""Whether the program is being exported, which libraries can ask without loading the exporter."""

from glisk.runtime import stream


class Exporter(stream.Consumer):
    """While one follows the stream, kernels are traced to run on any device, not only on this one."""


def is_exporting() -> bool:
    return any(isinstance(consumer, Exporter) for consumer in tuple(stream.consumers))
