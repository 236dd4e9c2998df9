"""Write small made-up files for one of the guides into the working folder."""

import argparse
import gzip
import json
from pathlib import Path

import numpy as np
import zarr


def new(name: str) -> Path:
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def photos(rng: np.random.Generator) -> None:
    """Write noisy JPEGs of two colours. One was cut short."""
    from PIL import Image

    Path("photos").mkdir()
    for split, count in {"train": 24, "val": 4}.items():
        for name, colour in {"forest": (40, 120, 50), "sea": (30, 80, 160)}.items():
            for number in range(count):
                pixels = (colour + rng.integers(-30, 30, (12, 16, 3))).astype("uint8")
                picture = Image.fromarray(pixels).resize(rng.integers(260, 400, 2).tolist())
                picture.save(new(f"photos/{split}/{name}/{number}.jpg"))
    new("photos/train/sea/cut.jpg").write_bytes(Path("photos/train/sea/0.jpg").read_bytes()[:900])


def corpus(rng: np.random.Generator) -> None:
    """Write two corpora of compressed JSON Lines, one with a broken line, and a tokenizer."""
    import tokenizers

    Path("corpus").mkdir()
    words = {"web": ["the", "cat", "sat", "on", "a", "mat"], "code": ["if", "x", "else", "pass"]}
    for name, own in words.items():
        for shard in range(3):
            texts = (" ".join(rng.choice(own, length)) for length in rng.integers(5, 400, 100))
            lines = [json.dumps({"id": number, "text": text}) for number, text in enumerate(texts)]
            if (name, shard) == ("web", 1):
                lines[41] = lines[41][:25]
            data = gzip.compress("\n".join(lines).encode())
            new(f"corpus/{name}/{shard}.jsonl.gz").write_bytes(data)
    ids = {word: number for number, word in enumerate(["<eos>", *words["web"], *words["code"]])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save("corpus/tokenizer.json")


def clips(rng: np.random.Generator) -> None:
    """Write low and high tones, and a table of them. One clip is not a sound file."""
    import soundfile

    Path("clips").mkdir()
    rows = ["file,speaker,label"]
    for number in range(60):
        label, pitch = [("low", 220), ("high", 880)][number % 2]
        seconds = np.arange(rng.integers(4000, 16000)) / 16000
        soundfile.write(f"clips/{number}.flac", 0.5 * np.sin(2 * np.pi * pitch * seconds), 16000)
        rows.append(f"{number}.flac,speaker{number // 3},{label}")
    new("clips/7.flac").write_text("404 Not Found")
    new("clips/clips.csv").write_text("\n".join(rows) + "\n")


def scene(rng: np.random.Generator) -> None:
    """Write a chunked picture of three bands, and a label for each pixel."""
    group = zarr.create_group("scene.zarr")
    pixels = rng.integers(256, size=(3, 70, 90), dtype="uint8").repeat(10, 1).repeat(10, 2)
    labels = (pixels[0] > 127).astype("uint8")
    group.create_array("image", data=pixels, chunks=(3, 256, 256), dimension_names=["c", "y", "x"])
    group.create_array("labels", data=labels, chunks=(256, 256), dimension_names=["y", "x"])


def main() -> None:
    makers = {maker.__name__: maker for maker in (photos, corpus, clips, scene)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=makers)
    try:
        makers[parser.parse_args().name](np.random.default_rng(0))
    except FileExistsError as error:
        parser.exit(1, f"{error}. Run this in an empty folder.\n")


if __name__ == "__main__":
    main()
