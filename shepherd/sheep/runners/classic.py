from shepherd.sheep.runners.native import NativeRunner


class ClassicRunner(NativeRunner):
    pass
