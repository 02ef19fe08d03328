"""Every way into the server passes the sandbox. recording/test_uploads.py tries each format."""


def test_a_header_that_leads_outside_is_refused_by_every_route(http, raw, tmp_path):
    raw.export(header := tmp_path / "a.vhdr")
    text = header.read_text().replace("=a.eeg", f"={tmp_path / 'a.eeg'}")
    files = [("file", ("a.vhdr", text)), ("file", ("a.vmrk", (tmp_path / "a.vmrk").read_bytes()))]
    id = http.post("/uploads", files=files).json()["id"]

    replies = [
        http.post("/jobs", files=files),
        http.post("/jobs", files={"upload": (None, id)}),
        http.get(f"/ui/uploads/{id}"),
    ]

    for reply in replies:
        assert "outside the upload" in reply.json()["detail"] and str(tmp_path) not in reply.text
    assert http.get(f"/ui/uploads/{id}/recordings").json() == []
    assert http.delete(f"/uploads/{id}").is_success
