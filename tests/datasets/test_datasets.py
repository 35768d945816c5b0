"""The readers, on small invented files in the publishers' layouts and on the real ones."""

import csv
import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest

from bayesbandits import datasets
from bayesbandits.datasets import iwpc

ML_1M = {
    "ratings.dat": "1::10::5::978300760\n2::10::3::\n2::20::1::978300000\n",
    "users.dat": "1::F::1::10::00001\n2::M::56::16::00002-1234\n",
    "movies.dat": '10::Café: "Un", Deux (1990)::Children\'s|Comedy\n20::NA::Drama\n',
}
ML_100K = {
    "u.data": "1\t10\t5\t878300760\n2\t20\t1\t878300000\n",
    "u.user": "1|24|M|writer|00001\n2|9|F|none|A1B2C\n",
    "u.item": "10|Café (1990)|01-Jan-1990||url|0|0|0|0|1|1" + "|0" * 13 + "\n"
    "20|unknown||||1" + "|0" * 18 + "\n",
}


def patient(dose, **columns):
    return dict.fromkeys(iwpc.COLUMNS, "NA") | {iwpc.DOSE: dose} | columns


def warfarin_csv(patients, delimiter=","):
    text = io.StringIO()
    names = ["Notes", *iwpc.COLUMNS, "INR on Reported Therapeutic Dose of Warfarin"]
    writer = csv.DictWriter(text, names, restval="a; b, c", delimiter=delimiter)
    writer.writeheader()
    writer.writerows(patients)
    return text.getvalue()


PATIENTS = [
    patient("20.9", Age="90+", Gender="male", Aspirin="1", **{"Height (cm)": "181.5"}),
    patient("21", Age="10 - 19", Race="Asian", Aspirin="0"),
    patient("NA"),
    patient("49", **{"CYP2C9 consensus": "*1/*3"}),
    patient("49.1", Race="Unknown"),
]
TERRAIN = "3000,10,5,40,-8,300,190,220,160,400,1,0,0,0," + "0," * 39 + "1,"
FILES = {
    "covertype": ("covtype.data", f"{TERRAIN}7\n{TERRAIN}1\n", (2, 54), [6, 0]),
    "cnae9": ("CNAE-9.data", "9,2" + ",0" * 855 + "\n1" + ",0" * 855 + ",1\n", (2, 856), [8, 0]),
    "internet_ads": (
        "ad.data",
        "  60, 468,   7.8,1" + ",0" * 1554 + ",ad.\n   ?,   ?,     ?,?" + ",1" * 1554 + ",nonad.\n",
        (2, 1558),
        [1, 0],
    ),
    "warfarin": ("warfarin.csv", warfarin_csv(PATIENTS), (4, 65), [0, 1, 1, 2]),
}


def write(folder, files, encoding="latin-1"):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_bytes(text.encode(encoding))
    return folder


def read(name, tmp_path, text):
    return getattr(datasets, name)(write(tmp_path, {FILES[name][0]: text}, "utf-8"))


@pytest.mark.parametrize("name", FILES)
def test_file_folder_gzip_and_archive_give_the_same(name, tmp_path):
    file, text, shape, labels = FILES[name]
    plain = write(tmp_path / "plain", {file: text, "README": "about"})
    (tmp_path / "renamed.txt.gz").write_bytes(gzip.compress(text.encode()))
    downloads = write(tmp_path / "downloads", {})
    with zipfile.ZipFile(downloads / "set.zip", "w") as archive:
        archive.writestr(f"set/{file}.gz", gzip.compress(text.encode()))
        archive.writestr(f"__MACOSX/set/._{file}", "junk")
    expected, _ = getattr(datasets, name)(plain / file)
    assert expected.shape == shape and np.isfinite(expected.to_numpy()).all()
    for path in (str(plain), tmp_path / "renamed.txt.gz", downloads, downloads / "set.zip"):
        X, y = getattr(datasets, name)(path)
        pd.testing.assert_frame_equal(X, expected)
        assert y.tolist() == labels


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\r\n", "\n").replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\n\n,,,\n"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.upper().rstrip(),
    ],
)
def test_resaved_files_give_the_same(name, resave, tmp_path):
    _, text, _, labels = FILES[name]
    X, y = read(name, tmp_path, resave(text))
    pd.testing.assert_frame_equal(X, read(name, tmp_path, text)[0])
    assert y.tolist() == labels


def test_values_land_in_their_columns(tmp_path):
    X = {name: read(name, tmp_path, FILES[name][1])[0] for name in FILES}
    assert X["covertype"].loc[0, ["height_above_water", "soil_40"]].tolist() == [-8, 1]
    assert X["cnae9"][["word_1", "word_856"]].to_numpy().tolist() == [[2, 0], [0, 1]]
    assert X["internet_ads"].iloc[:, :4].to_numpy().tolist() == [[60, 468, 7.8, 1], [0, 0, 0, 0]]
    dosing = X["warfarin"]
    assert dosing["age"].tolist() == [9, 1, 6, 6]
    assert dosing["height"].tolist() == [181.5, 170, 170, 170]
    assert dosing["height_unknown"].tolist() == [0, 1, 1, 1]
    ones = dosing[["aspirin", "race=Asian", "cyp2c9=*1/*3"]]
    np.testing.assert_array_equal(ones, np.eye(4, 3))


def test_warfarin_finds_its_header_under_a_title(tmp_path):
    text = "IWPC export\n\n" + warfarin_csv(PATIENTS, ";").replace("Race", "Race (OMB)")
    expected, _ = read("warfarin", tmp_path, FILES["warfarin"][1])
    pd.testing.assert_frame_equal(read("warfarin", tmp_path, text)[0], expected)


def test_warfarin_reads_a_workbook(tmp_path):
    with pd.ExcelWriter(tmp_path / "iwpc.xlsx") as book:
        pd.DataFrame({"Column": ["Age", iwpc.DOSE]}).to_excel(book, sheet_name="Metadata")
        pd.DataFrame(PATIENTS).to_excel(book, sheet_name="Subject Data", index=False)
    X, y = datasets.warfarin(tmp_path)
    pd.testing.assert_frame_equal(X, read("warfarin", tmp_path / "csv", FILES["warfarin"][1])[0])
    assert y.tolist() == [0, 1, 1, 2]


@pytest.mark.parametrize("name", [*FILES, "movielens"])
def test_a_missing_file_names_the_publisher(name, tmp_path):
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(FileNotFoundError, match=r"https://.*(uci|grouplens|pharmgkb)"):
            getattr(datasets, name)(path)


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("cnae9", lambda text: "", "empty"),
        ("cnae9", lambda text: text[:-100], "line 2 has 808 field"),
        ("cnae9", lambda text: "\n0" + text[1:], "line 2 has '0' for label.*1 to 9"),
        ("cnae9", lambda text: "<html>Not found</html>", "line 1 has 1 field.*Not found"),
        ("covertype", lambda text: text.replace("-8", "x"), "'x' for height_above_water"),
        ("covertype", lambda text: text.replace("-8", ""), "nothing for height_above_water"),
        ("internet_ads", lambda text: text[:-4], "line 2 has 'non' for label"),
        ("warfarin", lambda text: text[:-60], "line 6 has .* field"),
        ("warfarin", lambda text: text.replace("Aspirin", "ASA"), "Aspirin"),
        ("warfarin", lambda text: text.replace("181.5", "1.815"), "line 2 has '1.815' for Height"),
        ("warfarin", lambda text: text.replace("10 - 19", "Oct-19"), "line 3 has 'Oct-19' for Age"),
        ("warfarin", lambda text: text.replace("20.9", '"20,9"'), "'20,9'.*decimal point"),
        ("warfarin", lambda text: text.split("\n", 1)[1], "no line is a header"),
    ],
)
def test_a_damaged_file_names_the_cause(name, damage, cause, tmp_path):
    with pytest.raises(ValueError, match=f"{FILES[name][0]}.*{cause}"):
        read(name, tmp_path, damage(FILES[name][1]))


def test_a_cut_download_names_the_cause(tmp_path):
    packed = gzip.compress(FILES["cnae9"][1].encode())
    for name, cause in (("CNAE-9.data.gz", "ended before"), ("cnae.zip", "not a zip")):
        (tmp_path / name).write_bytes(packed[:-12])
        with pytest.raises(ValueError, match=cause):
            datasets.cnae9(tmp_path / name)


def test_movielens_1m(tmp_path):
    with zipfile.ZipFile(tmp_path / "ml-1m.zip", "w") as archive:
        for name, text in ML_1M.items():
            archive.writestr(f"ml-1m/{name}", text.encode("latin-1"))
    folder = write(tmp_path / "ml-1m", ML_1M)
    for path in (tmp_path, folder, folder / "ratings.dat", tmp_path / "ml-1m.zip"):
        ratings, users, movies = datasets.movielens(path)
        assert ratings.iloc[0].tolist() == [1, 10, 5, 978300760]
        assert ratings["timestamp"].isna().tolist() == [False, True, False]
        assert users.loc[2].to_dict() == {"age": 56, "gender": "M", "occupation": 16}
        assert movies["title"].tolist() == ['Café: "Un", Deux (1990)', "NA"]
        assert movies.loc[10, "genres"] == ("Children's", "Comedy")


def test_movielens_100k(tmp_path):
    ratings, users, movies = datasets.movielens(write(tmp_path, ML_100K))
    assert ratings.iloc[1].tolist() == [2, 20, 1, 878300000]
    assert users.loc[2].to_dict() == {"age": 9, "gender": "F", "occupation": "none"}
    assert movies["genres"].to_dict() == {10: ("Children's", "Comedy"), 20: ("unknown",)}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"ratings.dat": "1::10::6::978300760"}, "'6' for rating"),
        ({"ratings.dat": "3::10::5::978300760"}, "'3' for user"),
        ({"ratings.dat": "1::10::5::9783"}, "'9783' for timestamp"),
        ({"users.dat": "1::F::1::1::1\n1::F::1::1::1"}, "users.dat.*line 2 has '1' for user"),
        (ML_100K, "several files"),
    ],
)
def test_damaged_movielens(files, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        datasets.movielens(write(tmp_path, ML_1M | files))


def test_movielens_names_a_missing_companion(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"users\.dat"):
        datasets.movielens(write(tmp_path, {"ratings.dat": ML_1M["ratings.dat"]}))


@pytest.mark.parametrize(
    ("name", "width", "counts"),
    [
        ("cnae9", 856, [120] * 9),
        ("internet_ads", 1558, [2820, 459]),
        ("warfarin", 65, [1495, 3382, 651]),
    ],
)
def test_real_class_counts(name, width, counts, data_dir):
    X, y = getattr(datasets, name)(data_dir / name)
    assert X.shape == (sum(counts), width)
    assert np.bincount(y).tolist() == counts
    assert not X.columns.str.contains("inr|dose|stable", case=False).any()


def test_real_covertype_has_one_area_and_one_soil_a_row(data_dir):
    X, y = datasets.covertype(data_dir / "covertype")
    assert set(y) == set(range(7))
    for kind in ("wilderness", "soil"):
        assert (X.filter(like=kind).sum(axis=1) == 1).all()


@pytest.mark.parametrize(
    ("folder", "counts", "users", "movies"),
    [
        ("ml-1m", [56_174, 107_557, 261_197, 348_971, 226_310], 6040, 3883),
        ("ml-100k", [6110, 11_370, 27_145, 34_174, 21_201], 943, 1682),
    ],
)
def test_real_movielens(folder, counts, users, movies, data_dir):
    data = datasets.movielens(data_dir / folder)
    assert np.bincount(data.ratings["rating"])[1:].tolist() == counts
    assert (len(data.users), len(data.movies)) == (users, movies)
