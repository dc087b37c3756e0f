"""Progress where there is no terminal."""

from gradmark.reports.text.progress import ProgressBar


def test_a_long_phase_gets_a_line_now_and_then_with_the_time_left(capsys):
    second = 0
    bar = ProgressBar(now=lambda: second)
    bar.progress(0.11, "starting")
    second = 1
    bar.progress(0.12, "a short phase")
    bar.progress(0.13, "checking", seconds_left=25)
    while second < 40:
        second += 1
        bar.tick()
    bar.progress(0.2, "timing", seconds_left=600)
    bar.hide()
    second += 100
    bar.tick()
    assert capsys.readouterr().err.splitlines() == [
        "[11%] starting",
        "[13%] checking (about 23 s left)",
        "[13%] checking (about 8 s left)",
        "[13%] checking",
        "[20%] timing (about 10 min left)",
    ]
