# Every key is optional. As it stands, this needs no server.
database: sqlite:///importer.db
