from cog import BasePredictor


class Predictor(BasePredictor):
    def predict(self, text: str) -> str:
        if text == "fail":
            raise ValueError("told to fail")
        return text.upper()
