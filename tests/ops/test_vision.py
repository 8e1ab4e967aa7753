"""Detection operators against plain Python."""

import itertools

import numpy as np
import pytest
from support import assert_close, random, run

from relay2py import RelayError

f32, i32 = np.float32, np.int32
RNG = np.random.default_rng(0)
CORNERS = RNG.uniform(0, 4, (2, 24, 2))
BOXES = f32(np.concatenate([CORNERS, CORNERS + RNG.uniform(2, 5, (2, 24, 2))], -1))
SCORES = f32(RNG.integers(1, 20, (2, 3, 24)) / 20)  # With ties.
ROWS = f32(np.dstack([RNG.integers(-1, 2, (2, 24)), SCORES[:, 0], BOXES]))


def iou(a, b, margin=0):
    shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + margin, 0).prod()
    return shared / ((a[2:] - a[:2] + margin).prod() + (b[2:] - b[:2] + margin).prod() - shared)


def best_first(scores):
    return np.argsort(-scores, kind="stable").tolist()


def greedy(order, clash):
    kept = []
    for row in order:
        if not any(clash(earlier, row) for earlier in kept):
            kept.append(row)
    return kept


def padded(rows, length, value, dtype):
    rows = np.asarray(rows, dtype)
    widths = [(0, length - len(rows))] + [(0, 0)] * (rows.ndim - 1)
    return np.pad(rows, widths, constant_values=value)


@pytest.mark.parametrize(("id_index", "dynamic"), [(0, False), (-1, True)])
def test_get_valid_counts(id_index, dynamic):
    kept = [np.flatnonzero((r[:, 1] > 0.5) & ((r[:, 0] >= 0) | (id_index < 0))) for r in ROWS]
    rows = np.stack([padded(r[k], 24, -1, "float32") for r, k in zip(ROWS, kept)])
    expected = i32(list(map(len, kept))), rows, np.stack([padded(k, 24, -1, "int32") for k in kept])
    body = f"vision.get_valid_counts(%x, 0.5f, id_index={id_index})"
    assert_close(run(body, dynamic=dynamic, x=ROWS), expected, 0)


@pytest.mark.parametrize(("force", "top_k", "limit"), [(False, -1, -1), (True, 12, 3)])
def test_non_max_suppression(force, top_k, limit):
    counts, names = i32([24, 15]), np.tile(np.arange(24, dtype="int32")[::-1], (2, 1))
    in_place, compact, chosen = np.full_like(ROWS, -1), [], []
    for rows, count, result in zip(ROWS, counts, in_place):

        def clash(a, b, rows=rows):
            rivals = rows[a, 0] >= 0 and (force or rows[a, 0] == rows[b, 0])
            return rivals and iou(rows[a, 2:], rows[b, 2:]) >= 0.3

        order = best_first(rows[:count, 1])[: top_k if top_k > 0 else None]
        kept = greedy(order, clash)[: limit if limit > 0 else None]
        result[[order.index(row) for row in kept]] = rows[kept]
        compact.append(padded(result[result[:, 0] >= 0], 24, -1, "float32"))
        chosen.append(names[0, kept])
    call = f"vision.non_max_suppression(%x, %n, %i, {limit}, 0.3f, top_k={top_k}"
    call += f", force_suppress={force}"
    rows = f"{call}, return_indices=False"
    body = f"({rows}), {rows}, invalid_to_bottom=True), {call}))"
    indices = (
        np.stack([padded(c, 24, -1, "int32") for c in chosen]),
        i32([[len(c)] for c in chosen]),
    )
    got = run(body, dynamic=force, x=ROWS, n=counts, i=names)
    assert_close(got, (in_place, np.stack(compact), indices), 0)


def class_survivors(image, label, least):
    order = [row for row in best_first(SCORES[image, label]) if SCORES[image, label, row] > least]
    return greedy(order, lambda a, b: iou(BOXES[image, a], BOXES[image, b]) > 0.3)[:4]


def test_all_class_non_max_suppression():
    found = [[(c, row) for c in range(3) for row in class_survivors(n, c, 0.72)] for n in (0, 1)]
    call = "vision.all_class_non_max_suppression(%b, %s, 4, 0.3f, 0.72f"
    flipped = BOXES[..., [2, 1, 0, 3]]
    got = run(f'({call}), {call}, output_format="tensorflow"))', dynamic=True, b=flipped, s=SCORES)
    every = [(n, *entry) for n in (0, 1) for entry in found[n]]
    scores = [padded([SCORES[n][entry] for entry in found[n]], 72, 0, "float32") for n in (0, 1)]
    chosen = np.stack([padded(entries, 72, 0, "int64") for entries in found])
    onnx = padded(every, 144, 0, "int64"), np.int64([len(every)])
    assert_close(got, (onnx, (chosen, np.stack(scores), np.int64(list(map(len, found))))), 0)


@pytest.mark.parametrize("most", [5, 12])
def test_regular_non_max_suppression(most):
    attrs = f"max_detections_per_class=4, max_detections={most}, num_classes=2"
    call = f"vision.regular_non_max_suppression(%b, %s, {attrs}"
    got = run(
        f"{call}, iou_threshold=0.3f, score_threshold=0.52f)", b=BOXES, s=SCORES.swapaxes(1, 2)
    )
    for n in (0, 1):
        found = [(c, row) for c in (1, 2) for row in class_survivors(n, c, 0.52)]
        labels, rows = np.transpose(sorted(found, key=lambda entry: -SCORES[n][entry])[:most])
        fields = BOXES[n, rows], labels - 1, SCORES[n, labels, rows]
        expected = (*[padded(field, most, 0, "float32") for field in fields], i32(len(rows)))
        assert_close(tuple(field[n] for field in got), expected, 0)


@pytest.mark.parametrize("dynamic", [False, True])
def test_multibox_prior(dynamic):
    halves = f32([[0.5 * 2 / 3, 0.5], [0.2 * 2 / 3, 0.2], [0.5 * 2 / 3 * 2, 0.5 / 2]]) / 2
    centres = [f32([(x + 0.5) / 3, (y + 0.25) * 0.4]) for y in range(2) for x in range(3)]
    expected = np.clip([[[*c - h, *c + h] for c in centres for h in halves]], 0, 1)
    attrs = "sizes=[0.5f, 0.2f], ratios=[1f, 4f], steps=[0.4f, -1f], offsets=[0.25f, 0.5f]"
    body = f"vision.multibox_prior(%x, {attrs}, clip=True)"
    assert_close(run(body, dynamic=dynamic, x=random(1, 1, 2, 3)), expected)


@pytest.mark.parametrize("keep", [False, True])
def test_multibox_transform_loc(keep):
    offsets, first = random(2, 24, 4), 0 if keep else 1
    sides, middle = BOXES[0, :, 2:] - BOXES[0, :, :2], (BOXES[0, :, 2:] + BOXES[0, :, :2]) / 2
    centre, half = offsets[..., :2] * 0.1 * sides + middle, np.exp(offsets[..., 2:] / 5) * sides / 2
    best = SCORES[:, first:].max(1)
    labels = np.where(best < 0.62, 0, SCORES[:, first:].argmax(1) + first) - first
    rows = [r[r[:, 0] >= 0] for r in np.dstack([labels, best, centre - half, centre + half])]
    attrs = f"clip=False, threshold=0.62f, keep_background={keep}"
    body = f"vision.multibox_transform_loc(%p, %l, %a, {attrs})"
    got = run(body, dynamic=keep, p=SCORES, l=offsets.reshape(2, 96), a=BOXES[:1])
    expected = np.stack([padded(r, 24, -1, "float32") for r in rows]), i32(list(map(len, rows)))
    assert_close(got, expected)


def proposals(scores, offsets, info, by_edge):
    boxes, ranks = [], []
    for y, x, (kind, sides) in itertools.product(
        range(3), range(4), enumerate([(22, 12), (12, 24)])
    ):
        centre, sides, delta = f32([x, y]) * 8 + 3.5, f32(sides), offsets[kind, :, y, x]
        if not by_edge:
            centre, sides = centre + delta[:2] * sides, sides * np.exp(delta[2:])
        box = np.r_[centre - (sides - 1) / 2, centre + (sides - 1) / 2] + delta * by_edge
        box, least = np.clip(box, 0, np.tile(info[1::-1], 2) - 1), 6 * info[2]
        small = (box[2:] - box[:2] + 1 < least).any()
        boxes.append(box + small * least / 2 * f32([-1, -1, 1, 1]))
        ranks.append(-1 if small or y >= info[0] // 8 or x >= info[1] // 8 else scores[kind, y, x])
    kept = greedy(best_first(f32(ranks))[:20], lambda a, b: iou(boxes[a], boxes[b], 1) > 0.4)
    return np.resize(f32(boxes)[kept], (18, 4))


@pytest.mark.parametrize("by_edge", [False, True])
def test_proposal(by_edge):
    scores, offsets = np.abs(random(2, 4, 3, 4)), random(2, 2, 4, 3, 4) / 3
    info = f32([[24, 32, 1], [20, 30, 1.5]])
    body = f"""vision.proposal(%s, %o, %i, scales=[2f], ratios=[0.5f, 2f], feature_stride=8,
        threshold=0.4f, rpn_pre_nms_top_n=20, rpn_post_nms_top_n=18, rpn_min_size=6,
        iou_loss={by_edge})"""
    got = run(body, dynamic=by_edge, s=scores, o=offsets.reshape(2, 8, 3, 4), i=info)
    boxes = np.concatenate([proposals(scores[n, 2:], offsets[n], info[n], by_edge) for n in (0, 1)])
    assert_close(got, f32(np.c_[np.repeat([0, 1], 18), boxes]))


IMAGES = random(2, 3, 6, 7)
REGIONS = f32([[0, 1, 1, 9.3, 8.2], [1, -7, 3, 5, 17.1], [1, 4, 4, 4.2, 4], [0, 30, 30, 40, 40]])


def sampling_weights(start, end, bins, ratio, size):
    """For each bin and sample, the weight of each pixel along one axis."""
    length = max(end - start, 1) / bins
    count = ratio if ratio > 0 else int(np.ceil(length))
    points = start + (np.arange(bins * count).reshape(bins, count, 1) + 0.5) * length / count
    weights = np.maximum(1 - np.abs(np.clip(points, 0, size - 1) - np.arange(size)), 0)
    return weights * ((points >= -1) & (points <= size))


def in_layout(x, layout):
    return f32(x).transpose(["NCHW".index(letter) for letter in layout])


@pytest.mark.parametrize(("layout", "mode", "ratio"), [("NCHW", "avg", -1), ("NHWC", "max", 2)])
def test_roi_align(layout, mode, ratio):
    expected = []
    for image, x1, y1, x2, y2 in REGIONS * [1, 0.5, 0.5, 0.5, 0.5]:
        ys, xs = sampling_weights(y1, y2, 2, ratio, 6), sampling_weights(x1, x2, 3, ratio, 7)
        samples = np.einsum("chw,pih,qjw->cpqij", IMAGES[int(image)], ys, xs)
        expected.append(samples.mean((3, 4)) if mode == "avg" else samples.max((3, 4)))
    attrs = f'spatial_scale=0.5f, sample_ratio={ratio}, layout="{layout}", mode="{mode}"'
    body = f"vision.roi_align(%x, %r, pooled_size=[2, 3], {attrs})"
    got = run(body, dynamic=mode == "avg", x=in_layout(IMAGES, layout), r=REGIONS)
    assert_close(got, in_layout(expected, layout))


def bin_slice(start, end, place, bins):
    start, end = (int(np.trunc(edge / 2 + np.copysign(0.5, edge))) for edge in (start, end))
    length = max(end - start + 1, 1)
    return slice(
        max(start + place * length // bins, 0), max(start - (place + 1) * -length // bins, 0)
    )


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_roi_pool(layout):
    expected = np.zeros((4, 3, 2, 3))
    for (n, (image, x1, y1, x2, y2)), p, q in itertools.product(
        enumerate(REGIONS), (0, 1), (0, 1, 2)
    ):
        patch = IMAGES[int(image), :, bin_slice(y1, y2, p, 2), bin_slice(x1, x2, q, 3)]
        expected[n, :, p, q] = patch.max((1, 2)) if patch.size else 0
    body = f'vision.roi_pool(%x, %r, pooled_size=[2, 3], spatial_scale=0.5f, layout="{layout}")'
    got = run(body, dynamic=layout == "NHWC", x=in_layout(IMAGES, layout), r=REGIONS)
    assert_close(got, in_layout(expected, layout), 0)


def test_yolo_reorg():
    x = random(2, 8, 4, 6)
    expected = x.reshape(2, 2, 4, 2, 6, 2).transpose(0, 3, 5, 1, 2, 4).reshape(2, 32, 2, 3)
    assert_close(run("vision.yolo_reorg(%x, stride=2)", x=x), expected, 0)


def test_no_boxes():
    body = """%0 = vision.get_valid_counts(%x, 0f);
        vision.non_max_suppression(%0.1, %0.0, %0.2, -1, 0.5f)"""
    for dynamic in (False, True):
        got = run(body, dynamic=dynamic, x=ROWS[:, :0])
        assert_close(got, (np.zeros((2, 0), "int32"), i32([[0], [0]])))


ALIGN = "vision.roi_align(%x, %y, pooled_size=[2, 2], spatial_scale=1f)"
POOL = ALIGN.replace("align", "pool")
SUPPRESS = "vision.non_max_suppression(%x, %y, %y, -1, 0.5f, return_indices=False"


@pytest.mark.parametrize(
    ("body", "x", "y", "message"),
    [
        (ALIGN, IMAGES, f32([[2, 0, 0, 1, 1]]), "batch index"),
        (POOL, IMAGES, f32([[-1e9, 0, 0, 1, 1]]), "batch index"),
        (ALIGN, IMAGES, f32([[0, 0, 0, 1e8, 1e8]]), "too large"),
        (POOL, IMAGES, f32([[0, np.nan, 0, 1, 1]]), "not finite"),
        (ALIGN, IMAGES, f32([[0, 0, 1, 1]]), "fields=5"),
        (SUPPRESS + ")", ROWS, i32([2**30, -4]), "valid_count"),
        (SUPPRESS + ", coord_start=3)", ROWS, i32([1, 1]), "no room"),
        ("vision.yolo_reorg(%x, stride=2)", IMAGES, IMAGES, "at least 4 channels"),
    ],
)
def test_errors(body, x, y, message):
    with pytest.raises(RelayError, match=message):
        run(body, x=x, y=y)
