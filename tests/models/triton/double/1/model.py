import triton_python_backend_utils as triton


class TritonPythonModel:
    def execute(self, requests):
        inputs = (triton.get_input_tensor_by_name(request, "x").as_numpy() for request in requests)
        return [triton.InferenceResponse([triton.Tensor("y", 2 * x)]) for x in inputs]
