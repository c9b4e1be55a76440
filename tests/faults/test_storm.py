from tests.support.storm import Storm


def test_a_short_storm(fleet, postgres_server):
    storm = Storm(fleet, postgres_server, seed=1)
    for _ in range(4):
        storm.night(most_faults=4)
    assert storm.faults.total() >= 4
