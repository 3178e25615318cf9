from files import read
from multirater.cli import main


def test_the_demo_trains_predicts_scores_and_draws(tmp_path, capsys):
    main(["demo", "--output_dir", str(tmp_path)])
    figures = read(tmp_path / "evaluation/metrics.json")
    assert (figures["split"], figures["trained_on"]) == ("test", [])
    assert figures["qubiq_dice"] > 0.93
    generous, tight, typical = read(tmp_path / "predictions/phantom00/summary.json")["volumes"]
    assert tight < typical < generous
    assert (tmp_path / "evaluation/cases.png").read_bytes().startswith(b"\x89PNG")
    assert capsys.readouterr().out.splitlines()[-1].endswith("report.html")
