"""Images made on the spot."""

import base64
import io
import random

from PIL import Image


def picture(colour="red", size=(40, 30), form="png", **options):
    Image.new("RGB", size, colour).save(saved := io.BytesIO(), form, **options)
    return saved.getvalue()


def noise(side=400):
    """It does not compress, so a second copy shows in a file's size."""
    Image.frombytes("RGB", (side, side), random.Random(side).randbytes(side * side * 3)).save(
        saved := io.BytesIO(), "png"
    )
    return saved.getvalue()


def encoded(data):
    return base64.b64encode(data).decode()


def image_part(data):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded(data)}"}}


def seen(request):
    """The bytes of each image that a scripted model was sent."""
    return [request.image_data[image.id] for image in request.images]


RED, BLUE = picture("red"), picture("blue")
