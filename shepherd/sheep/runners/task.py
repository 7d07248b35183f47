from shepherd.sheep.runners.native import NativeRunner


class TaskRunner(NativeRunner):
    pass
