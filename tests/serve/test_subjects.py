from tests.serve.support import client_of, finish, make_app, settled, upload


def test_a_subject_is_added_used_and_removed_and_its_jobs_keep_its_photos(client, folder):
    new = {"name": "Zoë", "photos": [upload("green")], "notes": "her hat"}
    subject = client.post("/api/subjects", json=new).json()
    assert (subject["name"], subject["notes"]) == ("zoë", "her hat") and client.get(subject["thumbnail"]).is_success
    assert client.post("/api/subjects", json=new).status_code == 409
    assert client.post("/api/subjects", json=new | {"replace": True}).status_code == 201
    assert [each["name"] for each in client_of(make_app(folder)).get("/api/subjects").json()] == ["zoë"]
    photo = client.get(subject["photos"][0]).content
    job = finish(client, {"prompt": "@zoë meets @rex", "images": {"rex": upload("blue")}})
    assert (job["prompt"], job["subjects"]) == ("@zoë meets @rex", {"rex": [1], "zoë": [2]})
    assert "did you mean '@zoë'" in client.get("/api/subjects/zoe").json()["error"]["message"]
    assert client.get("/api/subjects/zoë/photos/0").status_code == 404
    assert [client.delete("/api/subjects/zoë").status_code for _ in range(2)] == [204, 404]
    assert client.get(job["references"][1]).content == photo


def test_a_checklist_may_name_subjects_when_it_is_sent_and_when_it_is_reviewed(client):
    items = [{"check_type": "identity", "source": "the dog in @rex"}]
    request = {"prompt": "@rex runs", "images": {"rex": upload()}}
    waiting = finish(client, request, review=["checklist"])
    client.post(f"/api/jobs/{waiting['id']}/review", json={"checklist": items})
    for job in (finish(client, request, checklist=items), settled(client, waiting)):
        assert job["checks"][0]["text"] == "identity of the dog in image_1"
